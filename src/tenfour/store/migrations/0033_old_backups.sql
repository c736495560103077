-- A backup that 0.1.0 made gets the mark that later ones are written with, so that it counts as restored.
UPDATE machine SET file_id = 'backup' WHERE was_unmarked_backup();
