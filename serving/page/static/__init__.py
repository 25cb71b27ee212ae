"""The script and style of the page. As a package, they go into the wheel."""
