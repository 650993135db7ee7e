"""Will it rain tomorrow? Each station learns its own model, coupled to its neighbours' (§3.2.1).

The data are the Australian Bureau of Meteorology's, as `weatherAUS.csv` of the R package rattle.
"""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from common import canvas, command_line, save

from gridest.algorithms import Centralized, Multitask
from gridest.core import run
from gridest.core.errors import InputError
from gridest.core.progress import progress
from gridest.learning import Logistic

# RISK_MM is tomorrow's rainfall, so it would give the label away.
FEATURES = ["MinTemp", "MaxTemp", "Rainfall", "Evaporation", "Sunshine", "WindGustSpeed"] + [
    quantity + hour
    for quantity in ("WindSpeed", "Humidity", "Pressure", "Cloud", "Temp")
    for hour in ("9am", "3pm")
]
STEP, NEIGHBOURS = 0.5, 4
ETAS = [0, 0.01, 0.03, 0.1, 0.3, 1, 1 / STEP]
RIDGES = [0.001, 0.01, 0.03]


def read(path, columns):
    try:
        return pd.read_csv(path, usecols=columns)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def load(weather, stations, days):
    """Each station's days in order, and the stations' coordinates."""
    table = read(weather, ["Date", "Location", "RainTomorrow", *FEATURES])
    table = table.dropna(subset="RainTomorrow").assign(Rainfall=lambda t: np.log1p(t.Rainfall))
    records = dict(iter(table.sort_values("Date", key=pd.to_datetime).groupby("Location")))
    places = read(stations, ["Location", "latitude", "longitude"]).dropna().set_index("Location")
    for name, rows in records.items():
        if name not in places.index:
            raise InputError(f"{stations} has no coordinates for {name}")
        if len(rows) * 3 // 5 < days:
            raise InputError(f"{name} has too few days in {weather} to train on {days}")
    return list(records.values()), places.loc[list(records)]


def nearest_neighbours(places):
    north, east = np.radians(places[["latitude", "longitude"]].to_numpy().T)
    points = np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    distances = nx.from_numpy_array(np.linalg.norm(points[:, None] - points, axis=2) + 1e-9)
    graph = nx.minimum_spanning_tree(distances)  # so that remote clusters stay joined
    for k in distances:
        others = sorted(set(distances) - {k}, key=lambda other: distances[k][other]["weight"])
        graph.add_edges_from((k, other) for other in others[:NEIGHBOURS])
    return graph


def split(records, days, seed):
    """Train on random days of a station's first 60%, validate on the next 20%, test on the rest."""
    rng, parts = np.random.default_rng(seed), []
    for rows in records:
        early, late = len(rows) * 3 // 5, len(rows) * 4 // 5
        chosen = rng.choice(early, days, replace=False)
        parts.append((rows.iloc[chosen], rows.iloc[early:late], rows.iloc[late:]))
    seen = pd.concat([train[FEATURES] for train, _, _ in parts])
    mean, spread = seen.mean(), seen.std()

    def arrays(rows):
        features = ((rows[FEATURES] - mean) / spread).fillna(0).assign(constant=1.0)
        return features.to_numpy(), (rows.RainTomorrow == "Yes").to_numpy()

    return [[arrays(rows) for rows in part] for part in zip(*parts, strict=True)]


def accuracies(models, data):
    return [np.mean((h @ w > 0) == rain) for w, (h, rain) in zip(models, data, strict=True)]


def main(weather, stations, out, days=120, draws=5):
    records, places = load(weather, stations, days)
    graph = nearest_neighbours(places)
    methods = [*(Multitask(STEP, eta) for eta in ETAS), Centralized(STEP)]
    scores = np.empty((2, draws, len(methods), len(RIDGES), len(records)))  # validation, test
    with progress(draws * len(RIDGES), "weather") as bar:
        for seed in range(draws):
            train, *held_out = split(records, days, seed)
            for r, ridge in enumerate(RIDGES):
                task, models = Logistic(*zip(*train, strict=True), ridge), None
                for m, method in enumerate(methods):
                    models = run(
                        task, method, graph, 3000, start=models, tol=1e-4, optimum=None
                    ).models
                    scores[:, seed, m, r] = [accuracies(models, data) for data in held_out]
                bar.update()

    # Validation alone chooses each method's ridge, and then η.
    validation = scores[0].mean(axis=(0, 3))
    test = scores[1][:, np.arange(len(methods)), validation.argmax(axis=1)]
    best = 1 + validation[1:-1].max(axis=1).argmax()
    curve = test.mean(axis=(0, 2))
    for label, accuracy in zip([f"η = {eta:g}" for eta in ETAS] + ["pooled"], curve, strict=True):
        print(f"{label:9} test accuracy {accuracy:.4f}")
    for label, rival in (("alone", 0), ("pooled", -1)):
        lead = test[:, best] - test[:, rival]
        print(
            f"η = {ETAS[best]:g} against {label}: {100 * lead.mean():+.2f} points, ahead in "
            f"{(lead.mean(axis=1) > 0).sum()} of {draws} draws and at "
            f"{(lead.mean(axis=0) > 0).sum()} of {len(records)} stations"
        )
    save(plot(curve, 100 * (test[:, best] - test[:, 0]).mean(axis=0), graph, places), out)
    return {"alone": curve[0], "coupled": curve[best], "pooled": curve[-1]}


def plot(curve, gains, graph, places):
    figure, (left, right) = canvas(2)
    left.plot(ETAS, curve[:-1], "o-", label="coupled stations")
    left.axhline(curve[0], color="grey", linestyle=":", label="each alone")
    left.axhline(curve[-1], color="grey", linestyle="--", label="one pooled model")
    left.set_xscale("symlog", linthresh=ETAS[1])
    left.set(xlabel="coupling η", ylabel="test accuracy", xlim=(-0.001, 3))
    left.legend()
    where, reach = places[["longitude", "latitude"]].to_numpy(), np.abs(gains).max()
    for edge in graph.edges:
        right.plot(*where[list(edge)].T, color="silver", linewidth=0.7, zorder=1)
    dots = right.scatter(*where.T, c=gains, cmap="RdBu", vmin=-reach, vmax=reach, edgecolor="grey")
    right.set(xlabel="longitude", ylabel="latitude", aspect=1.15)
    figure.colorbar(dots, label="points gained over learning alone")
    return figure


if __name__ == "__main__":
    parser = command_line(__file__, __doc__)
    parser.add_argument("weather", help="the path of weatherAUS.csv, which may be compressed")
    parser.add_argument("--stations", help="Location,latitude,longitude (weatherAUS-stations.csv)")
    parser.add_argument("--days", type=int, default=120, help="training days at each station")
    parser.add_argument("--draws", type=int, default=5, help="random choices of those days")
    options = parser.parse_args()
    options.stations = options.stations or Path(options.weather).with_name(
        "weatherAUS-stations.csv"
    )
    if min(options.days, options.draws) < 1:
        parser.error("--days and --draws must be at least 1")
    try:
        main(**vars(options))
    except InputError as error:
        parser.error(str(error))
