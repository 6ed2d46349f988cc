"""FittedQ with other transformers in the place of the default metric."""

from functools import cached_property

from control_protocol import OBSTACLES, POLE, final_return, make, train
from recorder import Benchmark, flags
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from metricrl import QMetric

SEED = 405_613


class Trees(ExtraTreesRegressor):
    """Sums its importances once. SelectFromModel asks for them at every step."""

    @cached_property
    def feature_importances_(self):
        return super().feature_importances_


TREES = Trees(30, max_features=0.3)
SELECTORS = {
    "Eq. 2": QMetric("entropy", eta="paper", start="ranked", max_iter=20),
    "tree importance": make_pipeline(StandardScaler(), SelectFromModel(TREES)),
}
UNSCALED = {"unstandardised": FunctionTransformer()}


def trial(env, kind, steps, agent, seed):
    world = make(env, kind)
    learner, row = train(world, agent, steps, seed, SELECTORS | UNSCALED)
    return {"final": final_return(learner.act, world, seed, 20)} | row


VARIANTS = Benchmark("control_variants")

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grids = [
        {"env": [POLE], "kind": ["noise"], "steps": [10_000], "agent": [*SELECTORS]},
        {"env": [OBSTACLES], "kind": ["none"], "steps": [6000], "agent": [*UNSCALED]},
    ]
    options = {"trials": args.trials, "seed": SEED, "jobs": args.jobs}
    VARIANTS.record(VARIANTS.run(trial, grids, **options))
