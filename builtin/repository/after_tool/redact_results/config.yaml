# Keys, passwords and card numbers are always taken out.
emails: false
phones: false
# A regular expression for what else to take out.
pattern: null
