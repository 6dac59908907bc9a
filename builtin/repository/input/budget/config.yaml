daily_tokens: 500000
# The slot's grant names this model. To change it, run: demiurge package upgrade budget --option cheaper_model=NAME
cheaper_model: null
cheaper_at_percent: 80
exempt_operators: false
message: You have reached today's limit. Please write again tomorrow.
