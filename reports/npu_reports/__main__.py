import sys

from npu_reports.cli import main

sys.exit(main())
