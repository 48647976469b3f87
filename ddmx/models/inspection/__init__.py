"""Call a model on trial values, to check it and to recognise it later."""
