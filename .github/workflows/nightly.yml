name: nightly

on:
  schedule:
    - cron: "17 14 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the tests compare with released commits
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install PyTorch's nightly build, and the series over it
        id: install
        run: |
          pip install --pre torch --index-url https://download.pytorch.org/whl/nightly/cpu
          pip install ".[test]"
      - name: Status
        run: torch-patches status
      # A conflict in one patch should not hide what the others do.
      - name: Tests
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: pytest -n 4 -m "not network and not downstream"
      - name: Proof
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: python tools/prove.py --jobs 4 --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
