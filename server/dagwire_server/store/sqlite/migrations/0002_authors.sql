-- From this format on, events also hold authors, error kinds and masked values.

-- The name of the token that saved it, which may not answer its runs' `not_submitter` questions.
ALTER TABLE schedules ADD COLUMN author TEXT NOT NULL DEFAULT '';
