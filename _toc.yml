format: jb-book
root: book/index
parts:
  - caption: "I. Paraphrases and pencils"
    chapters:
      - file: book/part1/paraphrase
      - file: book/part1/pencil
      - file: book/part1/flips
  - caption: "II. Primes and Gromov-Wasserstein"
    chapters:
      - file: book/part2/attacks
      - file: book/part2/primes
      - file: book/part2/detector
  - caption: Reference
    chapters:
      - file: book/reference/notation
      - file: book/reference/data
      - file: book/reference/api
      - file: book/reference/development
      - file: book/reference/bibliography
