"""One trainer for every model. It knows nothing of embryos or eggs."""
