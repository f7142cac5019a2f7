"""Trains a small neural network to tell whether a point lies inside a circle.

It uses only the standard library, and has no code to save or load its progress.
Progress goes to stderr, and the trained model goes to stdout as JSON.
"""

import argparse
import json
import math
import random
import sys

HIDDEN_UNITS = 16
LEARNING_RATE = 0.02


def make_samples(count):
    points = [(random.uniform(-1, 1), random.uniform(-1, 1)) for _ in range(count)]
    return [(x, y, math.hypot(x, y) < 0.8) for x, y in points]


def make_model():
    names = ["x", "y", "bias", "out"]
    units = [{name: random.gauss(0, 1) for name in names} for _ in range(HIDDEN_UNITS)]
    return {"units": units, "bias": 0.0}


def predict(model, x, y):
    """Returns the probability that the point is inside, and each hidden unit's activation."""
    hidden = [math.tanh(unit["x"] * x + unit["y"] * y + unit["bias"]) for unit in model["units"]]
    score = model["bias"] + sum(unit["out"] * value for unit, value in zip(model["units"], hidden))
    return (1 + math.tanh(score / 2)) / 2, hidden


def learn(model, x, y, inside):
    """Takes one step of gradient descent on the cross-entropy loss."""
    probability, hidden = predict(model, x, y)
    step = LEARNING_RATE * (probability - inside)
    model["bias"] -= step
    for unit, value in zip(model["units"], hidden):
        inner_step = step * unit["out"] * (1 - value * value)
        unit["out"] -= step * value
        unit["x"] -= inner_step * x
        unit["y"] -= inner_step * y
        unit["bias"] -= inner_step


def accuracy(model, samples):
    correct = sum((predict(model, x, y)[0] > 0.5) == inside for x, y, inside in samples)
    return correct / len(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs

    random.seed(7)
    model = make_model()
    held_out = make_samples(2_000)
    for epoch in range(1, epochs + 1):
        for sample in make_samples(100_000):
            learn(model, *sample)
        print(f"epoch {epoch}: accuracy {accuracy(model, held_out):.3f}", file=sys.stderr)
    print(json.dumps(model))


if __name__ == "__main__":
    main()
