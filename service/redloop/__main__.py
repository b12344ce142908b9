from redloop.importing import uncollected

with uncollected():
    from redloop.cli import main

if __name__ == "__main__":
    main()
