"""The dynamics `rigid_body`, which moves the teapot scene's objects with MuJoCo."""
