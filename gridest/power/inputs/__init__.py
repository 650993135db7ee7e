"""From a user's files and nets to the arrays that the estimator works on."""
