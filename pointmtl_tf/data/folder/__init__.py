"""The steps by which `data_prep/folder.py` turns users' own files into prepared data."""
