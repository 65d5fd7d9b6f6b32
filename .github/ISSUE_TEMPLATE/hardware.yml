name: A device is missing or misread
description: hwlease does not find your cards, or shows them wrongly.
labels: [hardware]
body:
  - type: markdown
    attributes:
      value: |
        We probably do not have your card, so we need a recording of what hwlease read on your machine.
        Make the recording while the fault shows, in the same shell or container:

        ```sh
        hwlease doctor --record recording
        ```

        The folder holds the output of the vendor's tools, some files from /sys and /proc, and versions. User names,
        host names, commands and serial numbers are replaced where they can be recognised. UUIDs, PCI addresses
        and pids are kept. **Look the files over before you send them**, and edit out anything private.
        Then pack the folder:

        ```sh
        tar czf recording.tar.gz recording
        ```
  - type: input
    id: hardware
    attributes:
      label: Cards and driver
      placeholder: 8 x Ascend 910B4, driver 24.1, in Docker
    validations:
      required: true
  - type: textarea
    id: fault
    attributes:
      label: What you ran, what you expected and what you got
    validations:
      required: true
  - type: textarea
    id: recording
    attributes:
      label: Recording
      description: Drop recording.tar.gz here, or say why you cannot.
    validations:
      required: true
  - type: checkboxes
    id: consent
    attributes:
      label: Use of the recording
      options:
        - label: The project may keep it as a test, under its licence (Apache-2.0).
