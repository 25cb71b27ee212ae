"""One module for each format. `readers.detection` holds the table that chooses among them."""
