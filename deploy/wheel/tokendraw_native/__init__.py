"""tokendraw's compiled parts, in this folder's bin, lib and include. Import `tokendraw` instead."""
