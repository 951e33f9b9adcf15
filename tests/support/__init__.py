"""What the tests share: a scripted model, and ways to drive Buddy as a user does."""
