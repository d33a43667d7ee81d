"""Searches for a learning rate with Optuna, in two processes that share a journal. It knows nothing of tfconf."""

from concurrent.futures import ProcessPoolExecutor

import keras
import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage


def open_study():
    storage = JournalStorage(JournalFileBackend("journal.log"))
    return optuna.create_study(study_name="rate", storage=storage, load_if_exists=True)


def objective(trial):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(trial.suggest_float("rate", 1e-3, 1e-1, log=True)), "mse")
    inputs = np.linspace(-1, 1, 256)[:, None]
    return model.fit(inputs, 2 * inputs, verbose=0).history["loss"][-1]


def search(trials):
    open_study().optimize(objective, n_trials=trials)


if __name__ == "__main__":
    study = open_study()
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(search, [2, 2]))
    print(f"best of {len(study.trials)} trials: {study.best_params}")
