"""Evolve networks of several sizes, and export the chosen one as C for a microcontroller.

python examples/tiny_classifier.py
"""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from facefront import ParetoNetClassifier, export

X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = ParetoNetClassifier(cost="bytes", generations=5, random_state=0).fit(X_train, y_train)
print(export(model, "c", "wine.c", int8=True))
print(f"test accuracy: {model.score(X_test, y_test):.3f}")
