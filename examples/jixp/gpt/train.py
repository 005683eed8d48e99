"""Train gpt.jixp on the bytes of a text, and sample from it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import gpt
from common import bytelm

if __name__ == "__main__":
    bytelm.main(gpt.init_gpt, gpt.gpt, max_seq=gpt.DIMS["block_size"])
