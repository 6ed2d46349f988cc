"""FittedQ with other transformers as its metric, and on more seeds of MiniGrid."""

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
OTHERS = {"Q metric": QMetric(), "unstandardised": FunctionTransformer()}


def trial(env, kind, steps, agent, seed):
    world = make(env, kind)
    learner, row = train(world, agent, steps, seed, SELECTORS | OTHERS)
    return {"final": final_return(learner.act, world, seed, 20)} | row


VARIANTS = Benchmark("control_variants")

if __name__ == "__main__":
    options = {"seed": SEED, "jobs": flags(__doc__).jobs}
    pole = {"env": [POLE], "kind": ["noise"], "steps": [10_000], "agent": [*SELECTORS]}
    room = {"env": [OBSTACLES], "kind": ["none"], "steps": [6000], "agent": [*OTHERS]}
    rows = VARIANTS.run(trial, pole, trials=5, **options)
    rows += VARIANTS.run(trial, room, trials=20, **options)
    VARIANTS.record(rows)
