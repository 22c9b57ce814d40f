"""The options of training, which simulations and real servers share."""
