from tenfour.cli.main import main

raise SystemExit(main())
