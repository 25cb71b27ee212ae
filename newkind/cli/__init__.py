"""The commands of `newkind`. Each imports what it needs when it runs, so --help is quick."""
