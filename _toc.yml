format: jb-book
root: book/index
parts:
  - caption: The method
    numbered: 1
    chapters:
      - file: book/principle
      - file: book/bound
      - file: book/naive
      - file: book/kernel
      - file: book/entropy
      - file: book/optimisation
  - caption: Do the paper's claims hold?
    numbered: 1
    chapters:
      - file: book/game
      - file: book/experiment
      - file: book/claims
      - file: book/choices
      - file: book/baselines
      - file: book/rivals
  - caption: Was its objective right?
    numbered: 1
    chapters:
      - file: book/objectives
      - file: book/slope
      - file: book/benchmarks
  - caption: Features from images
    numbered: 1
    chapters:
      - file: book/stadium
  - caption: Learning while acting
    numbered: 1
    chapters:
      - file: book/control
      - file: book/pixels
      - file: book/any-learner
  - caption: Use it yourself
    numbered: 1
    chapters:
      - file: book/own-data
      - file: book/cost
  - caption: Reference
    chapters:
      - file: book/api
      - file: book/notation
      - file: book/modules
      - file: book/changelog
      - file: book/bibliography
