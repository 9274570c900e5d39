import argparse
from functools import partial

FlexibleArgumentParser = partial(argparse.ArgumentParser, allow_abbrev=False)
