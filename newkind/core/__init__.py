"""What every other subpackage needs: errors, files, tables, images and the model format."""
