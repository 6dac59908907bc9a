passages: 3
# A passage whose cosine with the message is lower is left out. What counts as related differs from model to model.
least_score: 0.3
