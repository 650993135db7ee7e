"""Low-quality data: most samples of class 9 look like class 4, but keep their label.

The same corrupted samples are spread over all 50 nodes, or concentrated on the five best linked.
The top row is the accuracy on all classes, and the bottom row that on the two classes concerned.
"""

from study import Study

study = Study("corruption", __doc__, rounds=150, panels=(2, 3))
COMMON = {"nodes": 50, "graph": "ba:2", "split": "iid", "start": "same"}
BAD = {"corrupt": 0.9, "corrupt_classes": (9, 4), "corrupt_blend": 0.8}
DATA = {
    "clean": {},
    "spread": {**BAD, "corrupt_placement": "spread"},
    "concentrated": {**BAD, "corrupt_placement": "concentrated"},
}

for (top, bottom), method in zip(study.axes.T, ("central", "fedavg", "decavg"), strict=True):
    for label, options in DATA.items():
        if (method, label) != ("central", "concentrated"):
            result = study.learn(method=method, **options, **COMMON)
            pair = result.class_accuracy[:, :, [4, 9]].mean(axis=(1, 2))
            study.plot(top, f"{method}: all classes", label, result.rounds, result.curve)
            study.plot(bottom, f"{method}: classes 4 and 9", label, result.rounds, pair)
study.save()
