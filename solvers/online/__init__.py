"""The dynamic programme with which the online policy times one job of unknown length."""
