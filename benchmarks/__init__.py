"""One judge for all commits: only `perfpar.engine` comes from the commit under test.

References and tolerances come from the working tree. Otherwise a commit could break a kernel,
loosen its tolerance and pass, and today's benchmarks would not import on an old commit.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from perfpar.system.targets import use_engine_of_commit

use_engine_of_commit()
