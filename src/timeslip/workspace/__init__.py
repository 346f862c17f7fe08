"""The outside world: a folder of files, saved in git's object store and put back."""
