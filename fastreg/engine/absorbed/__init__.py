"""Kernels for absorbed effects. `fastreg.solvers.absorbed` has the method.

They share these arrays, for K factors in falling order of their numbers of levels:

``origins`` (models + 1,)
    The models' rows lie end to end, and model b's positions start at ``origins[b]``.
``codes`` (K, positions)
    Each position's level of each factor. No two factors or models share a number.
``borders`` (K, models + 1)
    Where each model's levels of each factor start. Factor 0's come after all the others.
``table`` (levels, width)
    For q columns: their effects, minus the effect on the linear predictor, and that effect's last step.
``sums`` (levels, width)
    Over each level's rows: the columns times the working weight, the score, and the working weight.

A kernel's last arguments are the models `first` to `last`, and in some the number of a `part` of each.
"""
