"""Train gru.jixp on the bytes of a text."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from common import bytelm

import jixp

if __name__ == "__main__":
    gru = jixp.compile_file(Path(__file__).with_name("gru.jixp")).module()
    bytelm.main(gru.init_lm, gru.lm)
