"""Train lm.jixp on the bytes of a text, and sample from it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import lm
from common import bytelm

if __name__ == "__main__":
    bytelm.main(lm.init_lm, lm.lm)
