"""One test for every kind of error, in the meters and in the model.

Any suspected error is a few extra columns A of the Jacobian H. Freeing it lowers the objective by

    s = bᵀ (AᵀWA − AᵀWH G⁻¹ HᵀWA)⁻¹ b,    b = AᵀWr.

`proposals` lists the errors near large residuals, `sensitivity` gives their columns, `selection`
ranks them by s, and `search` accepts the best and fits again. `diagnose` is the way in.
"""
