"""All that is computed from embeddings. Arrays in, arrays out: no torch and no files.

`vectors`, `neighbours`, `whitening`, `ridge`, `lda`, `kmeans` and `temperature` are the building
blocks. `clustering` uses them to sort a pile, and is the place to start reading.
"""
