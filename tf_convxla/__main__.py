import sys

from tf_convxla._cli.main import main

sys.exit(main())
