"""Would this test set notice a damaged model?"""
