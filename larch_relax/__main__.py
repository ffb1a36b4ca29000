from larch_relax.cli.main import run

if __name__ == "__main__":
    run()
