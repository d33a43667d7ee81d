"""Serves a model with FastAPI, and shows each worker's settings on a health page."""

import keras
import numpy as np
from fastapi import FastAPI

import tfconf

app = FastAPI()
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])


@app.get("/predict")
def predict(x: float):
    return float(model(np.array([[x]]))[0, 0])


@app.get("/health")
def health():
    report = tfconf.report()
    return report and report.to_dict()
