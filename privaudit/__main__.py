from privaudit.pipelines.cli import main

main()
