"""The model families. Each is a module that kernels take as an argument, and that provides:

``LINEAR``, ``CANONICAL``, ``Y_MIN``, ``Y_MAX``
    Whether the fit is least squares, whether the loss's Hessian is the information that errors come from, and
    the range of a valid response.
``TAIL_STEP``, ``TAIL_START``
    The least that a Newton step moves a separated row's predictor, and the margin at which a row looks separated.
``predictors(classes)``
    The number of linear predictors a row has.
``columns(predictor, q)``
    The first of the design's q columns that a predictor uses, and how many.
``is_free(m, predictor)``
    Whether the predictor has parameters in this model, given its class totals.
``survey(rows, m, sums, tile, n)``
    Adds to ``sums.totals``, ``sums.saturated`` and ``sums.least_loss``. With one predictor, ``totals[1]`` is the
    weighted sum of the response.
``start(m)``
    Sets the intercepts and ``m.start_loss`` to the null model's (exactly, without an offset) and returns a status.
``improve_first_step(m)``
    May replace ``m.step``, Newton's step from the null model, by a better guess.
``terms(rows, m, tile, n)``
    From ``rows.eta``, fills ``rows.score`` and returns the weighted loss. It may leave means in ``rows.fitted``.
``curvature(rows, m, tile, n, a, b)``
    Leaves the loss's second derivative by predictors a <= b in ``rows.curvature``, or returns False if it is 0.
    If ``m.scoring`` is set, it is the derivative's expected value.
``constraint(m, y, number)``
    For number < ``m.predictors``: ``(a, sign_a, b, sign_b, strict)``. The row's likelihood stays above 0 along a
    direction only if the margin sign_a eta_a + sign_b eta_b does not fall, and, unless `strict`, does not rise.
``by_shape(rows, m, sums, tile, n)``
    After `terms`, if log ``m.shape`` is a parameter: adds its score and information to `sums`, and replaces
    ``rows.score`` by its derivative.
"""
