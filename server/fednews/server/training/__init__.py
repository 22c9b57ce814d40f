"""The server's side of training: noisy sums, optimiser steps and checkpoints."""
