"""Tune an SVM without a grid, score it on held-out rows, and save it.

python examples/tune_svm.py
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from facefront import NestedDESVC, load, save

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = make_pipeline(StandardScaler(), NestedDESVC(random_state=0)).fit(X_train, y_train)
save(model, "svm.safetensors")

print(model[-1].best_params_)
print(f"test accuracy: {load('svm.safetensors').score(X_test, y_test):.3f}")
