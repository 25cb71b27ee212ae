"""The layouts and annotation formats that other tools write, each read into `Entry` values."""
