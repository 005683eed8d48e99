from jixp._cli import main

raise SystemExit(main())
