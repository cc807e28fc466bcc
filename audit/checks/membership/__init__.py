"""Can someone who queries the model tell who was in its training set?"""
