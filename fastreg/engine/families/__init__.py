"""The model families. Each is a module that kernels take as an argument, and that provides:

``LINEAR``, ``Y_MIN``, ``Y_MAX``
    Whether the fit is least squares, and the range of a valid response.
``predictors(classes)``
    The number of linear predictors a row has.
``columns(predictor, q)``
    The first of the design's q columns that a predictor uses, and how many.
``is_free(m, predictor)``
    Whether the predictor has parameters in this model, given its class totals.
``survey(rows, m, sums, tile, n)``
    Adds to ``sums.totals``, ``sums.saturated`` and ``sums.least_loss``.
``start(m)``
    Sets the intercepts and ``m.start_loss`` to the null model's (exactly, without an offset) and returns a status.
``improve_first_step(m)``
    May replace ``m.step``, Newton's step from the null model, by a better guess.
``terms(rows, m, tile, n)``
    From ``rows.eta``, fills ``rows.score`` and ``rows.fitted`` and returns the weighted loss.
``curvature(rows, m, tile, n, a, b)``
    Leaves the loss's second derivative by predictors a <= b in ``rows.curvature``, or returns False if it is 0.
``constraint(m, y, number)``
    For number < ``m.predictors``: ``(a, sign_a, b, sign_b, strict)``. The row's likelihood stays above 0 along a
    direction only if the margin sign_a eta_a + sign_b eta_b does not fall, and, unless `strict`, does not rise.
"""
