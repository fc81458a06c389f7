"""One way to print a figure beside its target."""


def report(what, figure, unit="", *, at_most=None, at_least=None):
    met = (at_most is None or figure <= at_most) and (at_least is None or figure >= at_least)
    bounds = (("at most", at_most), ("at least", at_least))
    target = ", ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
    verdict = f"{'met' if met else 'MISSED':7}({target})" if target else ""
    print(f"{what:64}{figure:9.2f} {unit:6}{verdict}", flush=True)
