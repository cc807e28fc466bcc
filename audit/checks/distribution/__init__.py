"""Inferring the training set's class shares."""
