# The grants name this folder. To change it, run: demiurge package upgrade recall --option folder=NAME
folder: .
suffixes: md mdx markdown txt rst adoc org tex
model: null
# Every search checks the latest files and those that it found. This is how often it checks all the others.
check_all_minutes: 10
# How long one search goes on indexing before it answers from what it has.
indexing_seconds: 60
