"""Every command, as one function that takes keywords."""

from jaxility._commands._arguments import flattened
from jaxility._commands._building import bench, build, hil, simulate
from jaxility._commands._listing import coverage, targets
from jaxility._commands._signing import keygen, verify
from jaxility._commands._stored import replay
from jaxility._commands._studies import campaign, tune

_LOOPS = simulate, tune, campaign, hil, bench, replay
COMMANDS = {
    command.__name__: flattened(command)
    for command in (build, *_LOOPS, verify, keygen, targets, coverage)
}
